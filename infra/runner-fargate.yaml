AWSTemplateFormatVersion: "2010-09-09"
Description: >-
  Runners for one Runbell pool on ECS Fargate, from an image of runner.Dockerfile. This template is linted, and has
  not been tried on AWS.

Parameters:
  Pool:
    Type: String
    AllowedPattern: "[a-z0-9][a-z0-9_-]*"
    Description: The name that jobs give as their runner.
  Image:
    Type: String
    Description: The image's URI in ECR.
  Architecture:
    Type: String
    Default: X86_64
    AllowedValues: [X86_64, ARM64]
    Description: The one that the image was built for.
  RunbellUrl:
    Type: String
    AllowedPattern: "https://.+"
    Description: The Url output of the Runbell stack.
  TokenParameter:
    Type: String
    AllowedPattern: "/.+"
    Description: >-
      The name of the SSM SecureString that holds the pool's token. Keep it outside /runbell/, which jobs on Lambda
      can read.
  VpcId:
    Type: AWS::EC2::VPC::Id
  SubnetIds:
    Type: List<AWS::EC2::Subnet::Id>
  PublicIp:
    Type: String
    Default: DISABLED
    AllowedValues: [DISABLED, ENABLED]
    Description: Enable it in public subnets. Private ones need a NAT gateway. Either way, no port is open.
  Runners:
    Type: Number
    Default: 1
    MinValue: 0
  Slots:
    Type: Number
    Default: 1
    MinValue: 1
    MaxValue: 100
    Description: Runs that each runner makes at once.
  Cpu:
    Type: String
    Default: "1024"
    Description: For each runner. 1024 is one vCPU.
  Memory:
    Type: String
    Default: "2048"
    Description: Megabytes for each runner.

Resources:
  Cluster:
    Type: AWS::ECS::Cluster

  Logs:
    Type: AWS::Logs::LogGroup
    Properties: {RetentionInDays: 30}

  Outbound:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: A runner only calls out
      VpcId: !Ref VpcId

  # ECS uses this to start the container. The task has no role, so jobs have no AWS credentials.
  ExecutionRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ecs-tasks.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns: [!Sub "arn:${AWS::Partition}:iam::aws:policy/service-role/AmazonECSTaskExecutionRolePolicy"]
      Policies:
        - PolicyName: token
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ssm:GetParameters
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter${TokenParameter}

  Task:
    Type: AWS::ECS::TaskDefinition
    Properties:
      RequiresCompatibilities: [FARGATE]
      NetworkMode: awsvpc
      RuntimePlatform: {CpuArchitecture: !Ref Architecture, OperatingSystemFamily: LINUX}
      Cpu: !Ref Cpu
      Memory: !Ref Memory
      ExecutionRoleArn: !GetAtt ExecutionRole.Arn
      ContainerDefinitions:
        - Name: runner
          Image: !Ref Image
          Command: [!Ref Pool, --slots, !Ref Slots, --json]
          Environment: [{Name: RUNBELL_URL, Value: !Ref RunbellUrl}]
          Secrets:
            - Name: RUNBELL_TOKEN
              ValueFrom: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter${TokenParameter}
          # The most that Fargate allows. A job that has not ended by then is a crash, and is retried.
          StopTimeout: 120
          LogConfiguration:
            LogDriver: awslogs
            Options: {awslogs-group: !Ref Logs, awslogs-region: !Ref "AWS::Region", awslogs-stream-prefix: !Ref Pool}

  Service:
    Type: AWS::ECS::Service
    Properties:
      Cluster: !Ref Cluster
      LaunchType: FARGATE
      TaskDefinition: !Ref Task
      DesiredCount: !Ref Runners
      DeploymentConfiguration:
        DeploymentCircuitBreaker: {Enable: true, Rollback: true}
      NetworkConfiguration:
        AwsvpcConfiguration:
          Subnets: !Ref SubnetIds
          SecurityGroups: [!Ref Outbound]
          AssignPublicIp: !Ref PublicIp

Outputs:
  Logs:
    Description: The log group with what the runners say.
    Value: !Ref Logs
